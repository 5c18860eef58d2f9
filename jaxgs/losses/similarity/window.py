"""The constants of SSIM (Wang et al. 2004), for values from 0 to 1."""

import numpy as np

WINDOW = 11
_BELL = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / 1.5) ** 2)
TAPS = (_BELL / _BELL.sum()).tolist()
C1 = 0.01**2
C2 = 0.03**2
