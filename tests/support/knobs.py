"""TensorRT 11.3's knobs, in the form that its builder documents."""

import csv
import json
from pathlib import Path

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.trt.backend import TensorRT

TABLE = Path(__file__).parent.parent / "data/knobs-11.3.tsv"
ROWS = list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t"))
DOCUMENT = json.dumps(
    {
        "tuner_version": "2.19",
        "tuner_options": [
            {
                "option": row["option"],
                "allowed_values": f"{row['option']}={row['values']}",
                "default_value": row["default"],
                "help": "",
            }
            for row in ROWS
        ],
    }
)
MACHINE = Machine("tensorrt", "cuda:0", version="11.3", native_knobs=DOCUMENT, features=["tiling"])
CATALOG = catalog(TensorRT("tensorrt", "cuda:0"), MACHINE, None)
