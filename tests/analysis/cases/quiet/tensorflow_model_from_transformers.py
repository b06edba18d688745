from transformers import TFAutoModel

model = TFAutoModel.from_pretrained("name")


def predict(batches):
    return [float(model(x)[0]) for x in batches]
