import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def waves():
    """Three states over six waves, with a fixed, an ageing and a changing covariate."""
    rng = np.random.default_rng(1)
    n, length = 250, 6
    x, sex = rng.normal(size=(n, length)), rng.integers(2, size=n)
    states = np.empty((n, length), dtype=int)
    states[:, 0] = rng.integers(3, size=n)
    for wave in range(1, length):
        logits = 1.1 * np.eye(3)[states[:, wave - 1]] + np.outer(x[:, wave - 1], [0, 0.4, -0.3])
        states[:, wave] = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    subject, time = np.divmod(np.arange(n * length), length)
    return pd.DataFrame(
        {
            "id": subject,
            "time": time,
            "state": np.array(list("abc"))[states.ravel()],
            "x": x.ravel(),
            "sex": np.array(["F", "M"])[sex[subject]],
            "age": rng.uniform(50, 70, n)[subject] + time,
            "copies": rng.integers(0, 4, n)[subject],
        }
    )


@pytest.fixture(scope="session")
def repeated(waves):
    """The same with each subject written out as many times as `copies` says."""
    return pd.concat(
        [waves[waves["copies"] > k].assign(id=lambda f, k=k: f["id"] + 1000 * k) for k in range(3)],
        ignore_index=True,
    )
