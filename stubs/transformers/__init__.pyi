"""The models' own Python is read. These stubs stand in for the machinery around it."""

from torch._shapesafe import Unlisted, transformers_class
from transformers.configuration_utils import PreTrainedConfig as PreTrainedConfig
from transformers.modeling_utils import PreTrainedModel as PreTrainedModel
from transformers.models.auto import (
    AutoModel as AutoModel,
    AutoModelForCausalLM as AutoModelForCausalLM,
    AutoModelForImageClassification as AutoModelForImageClassification,
    AutoModelForMaskedLM as AutoModelForMaskedLM,
    AutoModelForSequenceClassification as AutoModelForSequenceClassification,
    AutoModelForTokenClassification as AutoModelForTokenClassification,
)

def __getattr__(name):
    is_model = name.endswith(("Config", "Model")) or "For" in name
    return transformers_class(name) if is_model and not name.startswith("Auto") else Unlisted()
