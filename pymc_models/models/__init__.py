"""The generative models. Each module's `to_pymc` states one in PyMC.

| Module | Model | Priors |
| --- | --- | --- |
| `exchangeable` | A parameter a group | flat, shared, informed, complete, empirical, pooled |
| `multilevel` | Effects of regions, covariates and periods; raw measurements | pooled |
| `lift` | A baseline, and a lift for every other arm | sceptical, learnt |
| `hurdle` | Any of those for conversion, times spend | any |

`factory.build_model` chooses among them, and `support` lists what is undefined.
"""
