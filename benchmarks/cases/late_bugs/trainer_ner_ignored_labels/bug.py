import random
from sklearn.metrics import f1_score
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments

TAGS = ["O", "B-DRUG", "I-DRUG", "B-DOSE", "I-DOSE"]


def sentence():
    n = random.randint(5, 12)
    return {
        "input_ids": [random.randrange(1, 200) for _ in range(n)] + [0] * (16 - n),
        "attention_mask": [1] * n + [0] * (16 - n),
        "labels": [random.randrange(len(TAGS)) for _ in range(n)] + [-100] * (16 - n),
    }


def compute_metrics(result):
    pairs = zip(result.predictions.argmax(-1).ravel(), result.label_ids.ravel())
    named = [(TAGS[p], TAGS[t]) for p, t in pairs]
    guess, truth = zip(*named)
    return {"f1": f1_score(truth, guess, average="macro")}


config = BertConfig(vocab_size=200, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, num_labels=len(TAGS))
args = TrainingArguments("ner", num_train_epochs=2, eval_strategy="epoch", save_strategy="epoch", load_best_model_at_end=True, metric_for_best_model="f1", report_to="none")
trainer = Trainer(BertForTokenClassification(config), args, train_dataset=[sentence() for _ in range(30)], eval_dataset=[sentence() for _ in range(12)], compute_metrics=compute_metrics)
trainer.train()
trainer.save_model("ner/final")
