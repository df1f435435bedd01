from torch._shapesafe import Unlisted, in_source, transformers_class

class _Auto(Unlisted):
    @classmethod
    def from_config(cls, config, **options):
        table = in_source(
            "transformers.models.auto.modeling_auto", f"MODEL{cls._task}_MAPPING_NAMES"
        )
        return transformers_class(table[config.model_type])._from_config(config, **options)

class AutoModel(_Auto):
    _task = ""

class AutoModelForCausalLM(_Auto):
    _task = "_FOR_CAUSAL_LM"

class AutoModelForImageClassification(_Auto):
    _task = "_FOR_IMAGE_CLASSIFICATION"

class AutoModelForMaskedLM(_Auto):
    _task = "_FOR_MASKED_LM"

class AutoModelForSequenceClassification(_Auto):
    _task = "_FOR_SEQUENCE_CLASSIFICATION"

class AutoModelForTokenClassification(_Auto):
    _task = "_FOR_TOKEN_CLASSIFICATION"
