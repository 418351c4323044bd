"""Latent Gaussian models on plain arrays: the numerical core of the `laplace` engine.

`structure` states a model and `likelihoods` its leaves. `approximation` fits a Gaussian
approximation. `proposals` and `transport` map standard normal noise through it to weighted
`states`. `sampler` corrects those by importance sampling or `metropolis` steps, and `marginals`
integrates each group out for cross-validation.
"""
