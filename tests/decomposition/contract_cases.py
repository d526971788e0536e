"""The factor models, as the contract suite sees them."""

import latently as lt
from tests.contract.families import COLUMN_SCALE, FAMILIES, SCALE, SHIFT
from tests.contract.models import ModelCase
from tests.decomposition.oracles import log_likelihood

_DATA = FAMILIES["gaussian-full"].data
CASES = {
    "ppca": ModelCase(lt.ProbabilisticPCA(1), _DATA, (SHIFT, SCALE), log_likelihood),
    "factor-analysis": ModelCase(
        lt.FactorAnalysis(1), _DATA, (SHIFT, SCALE, COLUMN_SCALE), log_likelihood
    ),
}
