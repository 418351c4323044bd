from pymc_models.data.dataset import Dataset
from pymc_models.models.factory import build_model


def build_pymc_model(prior, totals):
    return build_model(Dataset.from_totals(totals), totals.resolve_prior_defaults(prior)).to_pymc()
