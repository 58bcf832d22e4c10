"""A batch job of pandas and CatBoost: `batch_peer.py MODEL DATA OUT` writes what `predict` does."""

import sys

import catboost
import pandas as pd

if __name__ == "__main__":
    model_path, data, out = sys.argv[1:]
    model = catboost.CatBoost().load_model(model_path)
    frame = pd.read_csv(data, usecols=model.feature_names_)[model.feature_names_]
    texts = frame.columns[model.get_cat_feature_indices()]
    frame[texts] = frame[texts].fillna("")
    if len(classes := model.classes_):
        chances = model.predict(frame, prediction_type="Probability").astype("float32")
        results = pd.DataFrame(chances, columns=[f"probability_{label}" for label in classes])
        results.insert(0, "prediction", classes[chances.argmax(1)])
    else:
        results = pd.DataFrame({"prediction": model.predict(frame).astype("float32")})
    results.to_csv(out, index=False)
