"""The back end, device and dtype that dlm would choose: hardware.py MODEL BACKEND"""

import json
import sys

from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.engine.loading import chosen_backend
from dlm.engine.model import Runtime

name, backend = chosen_backend(Runtime(sys.argv[2] or None))
hardware = backend.hardware(None)
print(
    json.dumps({"backend": name, "device": hardware.device, "dtype": hardware.dtype_for(find_checkpoint(sys.argv[1]))})
)
