"""XGBoost models in a store."""

import xgboost

from grail.core.store import Store


def write_booster(store: Store, name: str, booster: xgboost.Booster) -> None:
    store.write_bytes(name, bytes(booster.save_raw("json")))


def read_booster(store: Store, name: str) -> xgboost.Booster:
    store.read_json(name)  # XGBoost can abort the process on a file that was cut short
    try:
        return xgboost.Booster(model_file=bytearray(store.read_bytes(name)))
    except xgboost.core.XGBoostError as error:
        raise store.damaged(name, "XGBoost cannot read it") from error
