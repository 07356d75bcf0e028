"""A finished model as an MLflow pyfunc. MLflow copies this file into the model, and runs it there to load it."""

import os
from base64 import b64decode
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

import unsal
from unsal.storage.errors import InputError

SERVING_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"  # set by MLflow's scoring server


class SaliencyModel(PythonModel):
    _skip_type_hint_validation = True  # MLflow's schemas cannot express "a path, or an array of any size"

    def load_context(self, context: Any) -> None:
        self.predictor = unsal.load(context.artifacts["weights"])

    def predict(self, context: Any, model_input: Any, params: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return one map for a path or an RGB uint8 array; a list of maps for a list, a batch or a column of them.

        When served, a photo is the base64 encoding of its file, so that clients cannot read the server's files.
        """
        predict_photo = self._predict_base64 if os.environ.get(SERVING_VARIABLE) else self.predictor.predict
        if isinstance(model_input, pd.DataFrame):
            if model_input.shape[1] != 1:
                raise ValueError(f"Give a table with one column, of photos, not {list(model_input.columns)}")
            model_input = model_input.iloc[:, 0]
        if isinstance(model_input, list | tuple | pd.Series) or getattr(model_input, "ndim", None) in (1, 4):
            return [predict_photo(photo) for photo in model_input]
        return predict_photo(model_input)

    def _predict_base64(self, photo: Any) -> np.ndarray:
        with TemporaryDirectory() as directory:
            try:
                (file := Path(directory, "photo")).write_bytes(b64decode(str(photo)))
                return self.predictor.predict(file)
            except ValueError, InputError:
                raise MlflowException.invalid_parameter_value(
                    "A served model reads no paths: each input must be the base64 encoding of an image file"
                ) from None


set_model(SaliencyModel())
