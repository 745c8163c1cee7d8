"""Tables that need no download. All are simulated, except scikit-learn's handwritten digits."""

from collections.abc import Callable

import numpy as np
import pandas as pd


def _make_buildings(rng: np.random.Generator, row_count: int = 768) -> pd.DataFrame:
    """Simulated box-shaped buildings, with loads from a rough steady-state heat balance, in kWh/m² a year."""
    length, depth = rng.uniform(8, 30, row_count), rng.uniform(6, 16, row_count)
    storeys = rng.integers(1, 5, row_count)
    glazing, insulation = rng.uniform(0.05, 0.5, row_count), rng.uniform(4, 24, row_count)
    facing, shading = rng.choice([0, 90, 180, 270], row_count), rng.uniform(0, 0.8, row_count)
    air_changes = rng.uniform(0.3, 1.2, row_count)
    floor, walls = length * depth * storeys, 2 * (length + depth) * 3 * storeys
    conduction = (walls * (1 - glazing) + 2 * length * depth) * 3.5 / insulation + walls * glazing * 1.4
    loss = conduction / floor + air_changes
    sun = walls * glazing * (1 - shading) * (1 - 0.3 * np.cos(np.radians(facing))) / floor
    columns = {
        "length_m": length,
        "depth_m": depth,
        "storeys": storeys,
        "glazing_share": glazing,
        "insulation_cm": insulation,
        "facing_degrees": facing,
        "shading_share": shading,
        "air_changes": air_changes,
        "heating_load": 32 * loss * np.exp(-0.9 * sun / loss) + rng.normal(0, 0.3, row_count),
        "cooling_load": 6 + 70 * sun / np.sqrt(loss) + 2 * storeys + rng.normal(0, 0.3, row_count),
    }
    return pd.DataFrame(columns).round(3)


def _make_tickets(rng: np.random.Generator, row_count: int = 1280) -> pd.DataFrame:
    """Simulated support tickets, generated from word lists."""
    topics = {
        "billing": "invoice refund charge payment receipt card tax price",
        "accounts": "password login profile email locked reset username verify",
        "shipping": "parcel delivery address courier tracking delayed customs damaged",
        "technical": "crash error install update server timeout driver memory",
    }
    filler = "the my our is was not since today again please with after order team help still cannot need"
    alarms = ["urgent", "outage", "immediately", "blocked"]
    tags = "web mobile api trial business student europe asia america new returning vip"
    records = []
    for department in rng.choice(list(topics), row_count):
        alarm_count = rng.binomial(3, 0.3)
        pool = topics[department].split() * 2 + " ".join(topics.values()).split() + filler.split() * 4
        body = rng.permutation([*rng.choice(pool, rng.integers(8, 40)), *rng.choice(alarms, alarm_count)])
        ticket_tags = rng.choice(tags.split(), rng.integers(1, 4), replace=False)
        priority = 1 / (1 + np.exp(1.5 - 1.2 * alarm_count - ("vip" in ticket_tags) + rng.normal(0, 0.3)))
        title = " ".join(rng.choice(pool, rng.integers(3, 7))).capitalize()
        records.append((title, " ".join(body) + ".", "|".join(ticket_tags), round(priority, 3), department))
    return pd.DataFrame(records, columns=["title", "body", "tags", "priority", "department"])


def _make_mixed(rng: np.random.Generator, row_count: int = 2000) -> pd.DataFrame:
    """Simulated measurements with one numeric and one binary outcome, which share only some of their causes."""
    x = rng.normal(size=(10, row_count))
    amount = 20 + 4 * x[0] * x[1] + 3 * np.sin(2 * x[2]) + 2 * x[3] + rng.normal(0, 1, row_count)
    is_faulty = x[3] + x[4] * x[5] + np.abs(x[6]) + rng.normal(0, 0.4, row_count) > 1.5
    frame = pd.DataFrame(x.T, columns=[f"sensor_{index}" for index in range(10)])
    return frame.assign(amount=amount, faulty=np.where(is_faulty, "yes", "no")).round(3)


def _make_digits(rng: np.random.Generator) -> pd.DataFrame:
    """The 8×8 digits of Alpaydin and Kaynak (1998), as scikit-learn bundles them, enlarged to 28×28."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    nearest = np.arange(28) * 8 // 28
    pixels = bunch.images[:, nearest][:, :, nearest].reshape(-1, 784) / 16
    heads = pd.DataFrame({"digit": bunch.target, "parity": np.where(bunch.target % 2, "odd", "even")})
    return pd.concat([pd.DataFrame(pixels).add_prefix("pixel_"), heads], axis=1)


def _make_line(rng: np.random.Generator) -> pd.DataFrame:
    x = np.arange(-100, 100, 4)
    return pd.DataFrame({"x": x, "y": x + 10})


_EXAMPLES: dict[str, Callable[[np.random.Generator], pd.DataFrame]] = {
    "buildings": _make_buildings,
    "tickets": _make_tickets,
    "mixed": _make_mixed,
    "digits": _make_digits,
    "line": _make_line,
}


def make_example_table(name: str) -> pd.DataFrame:
    return _EXAMPLES[name](np.random.default_rng(0))
