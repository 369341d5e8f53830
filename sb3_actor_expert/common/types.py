import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

#: A number that is a float in an eager update and a tensor in a compiled one, where changing it costs nothing
Scalar = float | th.Tensor
#: What an update reports, by name. Each is one number.
Metrics = dict[str, th.Tensor]
#: Maps actions (candidates, states, action dimensions) to their values (candidates, states)
QFunction = Callable[[th.Tensor], th.Tensor]
#: Multiplies two matrices, or two batches of them
Product = Callable[[th.Tensor, th.Tensor], th.Tensor]
#: Maps scaled actions (..., states, action dimensions) to feasible ones
Projection = Callable[[th.Tensor], th.Tensor]
#: Maps a batch of observations and one of actions to feasible actions, in the environment's units and structure
ConstraintFunction = Callable[[Any, Any], Any]
Observation = np.ndarray | dict[str, np.ndarray]
PathOrFile = str | Path | io.BufferedIOBase
