"""An evaluation loop over a pretrained model that forgets `no_grad`: real input for `torchlint verify`.

It needs transformers, and downloads distilbert/distilbert-base-uncased.
"""

import itertools

from transformers import AutoModelForMaskedLM, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased"
SUBJECTS = ["The doctor", "A student", "My neighbour", "The pilot", "Her brother", "The old baker", "A child", "Nobody"]
ACTIONS = ["walked along the river", "read the letter twice", "missed the last train", "painted the kitchen blue"]
TIMES = ["before dawn", "on a rainy Tuesday", "after the long meeting", "while the town slept", "in the spring"]


def evaluate(model, batches):
    model.eval()
    total = 0
    for batch in batches:
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        total += model(**batch, labels=labels).loss
    return total.item() / len(batches)


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    texts = [
        [f"{subject} {action} {time}." for subject in SUBJECTS] for action, time in itertools.product(ACTIONS, TIMES)
    ]
    batches = [tokenizer(batch, padding="max_length", max_length=32, return_tensors="pt") for batch in texts]
    print(f"loss {evaluate(AutoModelForMaskedLM.from_pretrained(NAME), batches):.4f}")
