"""CatBoost behind FastAPI and uvicorn, as quick as they can be made.

The handler is asynchronous and has no validation, CatBoost takes lists on one thread, and uvicorn
has uvloop and httptools, and no log. The arguments are the model and a listening socket's number.
"""

import json
import socket
import sys

import catboost
import uvicorn
from fastapi import FastAPI, Request, Response

model = catboost.CatBoostClassifier().load_model(sys.argv[1])
names = model.feature_names_
classes = model.classes_.tolist()
keys = [f"probability_{label}" for label in classes]
app = FastAPI()


@app.post("/predict")
async def predict(request: Request):
    rows = [[row[name] for name in names] for row in json.loads(await request.body())]
    answers = [
        {"prediction": classes[own.index(max(own))], **dict(zip(keys, own, strict=True))}
        for own in model.predict_proba(rows, thread_count=1).tolist()
    ]
    return Response(json.dumps(answers), media_type="application/json")


config = uvicorn.Config(app, loop="uvloop", http="httptools", access_log=False, log_level="error")
config.timeout_keep_alive = 600
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
