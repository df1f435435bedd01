from timm.models import create_model as create_model
