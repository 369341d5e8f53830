import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch as th

#: A number that is a float in an eager update and a tensor in a compiled one, where changing it costs nothing
Scalar = float | th.Tensor
#: What an update reports, by name. Each is one number.
Metrics = dict[str, th.Tensor]
#: Maps actions (candidates, states, action dimensions) to their values (candidates, states)
QFunction = Callable[[th.Tensor], th.Tensor]
Observation = np.ndarray | dict[str, np.ndarray]
PathOrFile = str | Path | io.BufferedIOBase
