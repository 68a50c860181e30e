# The one list of public names. Type checkers and editors read it as a stub, and `daskssl.exports`
# reads it at run time. A name that has been released stays for good.

from daskssl.classification import classify as classify
from daskssl.errors import BudgetError as BudgetError
from daskssl.errors import DataError as DataError
from daskssl.errors import Error as Error
from daskssl.errors import GateFailed as GateFailed
from daskssl.errors import NotConverged as NotConverged
from daskssl.errors import TryAgain as TryAgain
from daskssl.errors import UsageError as UsageError
from daskssl.graph.build import build_graph as build_graph
from daskssl.graph.handle import Graph as Graph
from daskssl.graph.handle import open_graph as open_graph
from daskssl.graph.ingest.importing import import_graph as import_graph
from daskssl.graph.matching.bipartite import match as match
from daskssl.graph.options import KNN as KNN
from daskssl.graph.options import LLR as LLR
from daskssl.graph.options import Binary as Binary
from daskssl.graph.options import BMatching as BMatching
from daskssl.graph.options import Epsilon as Epsilon
from daskssl.graph.options import Gaussian as Gaussian
from daskssl.graph.options import Kernel as Kernel
from daskssl.graph.update.updating import update_graph as update_graph
from daskssl.io.source import Source as Source
from daskssl.jobs.run import run_job as run_job
from daskssl.jobs.verify import verify as verify
from daskssl.labeling.new_rows.predict import predict as predict
from daskssl.labeling.propagate import propagate as propagate
from daskssl.labeling.result import Result as Result
from daskssl.labeling.result import open_result as open_result
from daskssl.methods.base import Method as Method
from daskssl.quality.comparison.compare import Comparison as Comparison
from daskssl.quality.comparison.compare import compare as compare
from daskssl.quality.evaluate import evaluate as evaluate
from daskssl.quality.explain import explain as explain
from daskssl.quality.page import write_report as write_report
from daskssl.quality.suggest import suggest as suggest
from daskssl.quality.suspects import suspects as suspects
from daskssl.quality.tune import Tuning as Tuning
from daskssl.quality.tune import tune as tune
from daskssl.regression.regress import regress as regress
from daskssl.regression.result import Regression as Regression

# The built-in methods. A line here also makes its class a choice of `--method` and of a job's
# `method` key, in lower case. Help and messages list them in this order; the first is the default.
# isort: off
from daskssl.methods.grf import GRF as GRF
from daskssl.methods.lgc import LGC as LGC
from daskssl.methods.gtam import GTAM as GTAM
from daskssl.methods.poisson import Poisson as Poisson
from daskssl.methods.adsorption import Adsorption as Adsorption
from daskssl.methods.mad import MAD as MAD
from daskssl.methods.maddl import MADDL as MADDL
from daskssl.methods.blend import Blend as Blend
# isort: on

__version__: str
