"""A model's parameters as typed tuples, and gradients over them."""

from shapesafe.params.convert import to_dependent, to_parameter
from shapesafe.params.derivatives import Hessian, Jacobian, hessian, jacfwd, jacrev, jvp
from shapesafe.params.errors import ParameterMismatchError
from shapesafe.params.gradients import grad
from shapesafe.params.install import call_with, replace_parameters, update_parameters
from shapesafe.params.losses import require_loss
from shapesafe.params.naming import named_modules, plain_name
from shapesafe.params.reverse import value_and_grad, vjp
from shapesafe.params.signature import ParameterType, Signature
from shapesafe.params.tuples import Dependent, Gradients, Parameters, flatten_parameters
from shapesafe.torch_compat.modules import unwrap

__all__ = [
    "Dependent",
    "Gradients",
    "Hessian",
    "Jacobian",
    "ParameterMismatchError",
    "ParameterType",
    "Parameters",
    "Signature",
    "call_with",
    "flatten_parameters",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "named_modules",
    "plain_name",
    "replace_parameters",
    "require_loss",
    "to_dependent",
    "to_parameter",
    "unwrap",
    "update_parameters",
    "value_and_grad",
    "vjp",
]
