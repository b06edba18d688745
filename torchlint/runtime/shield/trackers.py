"""Keeping a trial run out of experiment trackers, whatever the script asks of them."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from types import ModuleType
from typing import Any

from torchlint.runtime.imports import after_import
from torchlint.runtime.patching import wrap
from torchlint.runtime.shield.audit_hook import Refuse
from torchlint.tables.side_effects import TRACKERS_OFF, UPLOADS


def switch_off(refuse: Refuse) -> None:
    os.environ.update(TRACKERS_OFF)
    # With this module present TensorBoard writes through Python, and not through TensorFlow.
    sys.modules["tensorboard.compat.notf"] = ModuleType("tensorboard.compat.notf")
    _wrap_later("wandb", "init", lambda init, *args, **kwargs: init(*args, **{**kwargs, "mode": "disabled"}))
    _wrap_later("wandb", "login", lambda *_, **__: True)
    _wrap_later("mlflow.tracking._tracking_service.utils", "_get_store", _local_store)
    _wrap_later("mlflow.tracking._model_registry.utils", "_get_store", _local_store)
    for module, name, action in UPLOADS:
        _wrap_later(module, name, functools.partial(lambda action, *_, **__: refuse(action), action))


def _wrap_later(module: str, name: str, wrapper: Any) -> None:
    after_import(module, functools.partial(wrap, dotted_name=name, wrapper=wrapper))


def _local_store(get_store: Any, *_: Any, **__: Any) -> Any:
    return get_store("file://" + os.path.join(tempfile.gettempdir(), "mlruns"))
