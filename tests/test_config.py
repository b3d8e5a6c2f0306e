import pytest

from raysim import RaysimError, SettingError, load_config
from raysim.attacks import NoAttack, Trigger
from raysim.config import dump_yaml, presets, to_tree
from raysim.defenses import FedAvg, Median, StarFL
from raysim.simulation.experiment import prepare
from raysim.simulation.state import RunState

CLEAN = "rounds: 10\ntrain:\n  lr: 0.001\n  batch_size: 8\ndefense: star-fl\n"

ALIAS_BOMB = "&b0 [x], " + ", ".join(f"&b{level + 1} [*b{level}, *b{level}, *b{level}]" for level in range(29))


def from_text(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("preset", presets())
def test_every_preset_loads_and_survives_being_saved(tmp_path, preset):
    config = load_config(preset, "attack.trigger.pattern=010", "train.lr=1e-7", "engine.address=no: #1")
    assert from_text(tmp_path, dump_yaml(to_tree(config))) == config


def test_the_lite_preset_changes_only_model_and_training():
    lite = load_config("star-fl/fmnist", model="cnn-lite", train={"epochs": 2, "batch_size": 128, "lr": 0.05})
    assert load_config("star-fl/fmnist-lite") == lite
    assert (lite.train.momentum, lite.attackers, lite.clients.drawn) == (0.9, 6, 10)


def test_picking_a_component_resets_its_settings():
    base = load_config("demo", "defense.beta=0.5")
    assert load_config(base, "defense=median").defense == Median()
    assert load_config(base, "defense.name=median").defense == Median()
    assert load_config(base, "defense=star-fl").defense == StarFL()
    assert load_config(base, "defense.rate=2").defense == StarFL(beta=0.5, rate=2)


def test_the_order_of_overrides_loses_no_setting():
    expected = StarFL(beta=0.5, rule=FedAvg(weights="uniform"))
    overrides = ["defense.rule.weights=uniform", "defense.beta=0.5", "defense=star-fl"]
    assert load_config(None, *overrides).defense == load_config(None, *overrides[::-1]).defense == expected


def test_changing_the_attack_keeps_the_threat_model():
    base = load_config("demo", "attack={fraction: 0.2, source: 1, poison_rate: 0.5, trigger: {shape: x}}")
    expected = NoAttack(fraction=0.2, every=3, source=1, trigger=Trigger(shape="x"))
    assert load_config(base, "attack=none").attack == expected


def test_objects_serve_as_settings():
    defense = StarFL(rule=Median(), outlier_distance=None)
    assert load_config("demo", defense=defense).defense == defense


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("star-fl", "STAR_FL"),
        CLEAN.upper().replace("_", "-"),
        "# My run\n---\n\n" + CLEAN.replace("\n", "  \n\n"),
        "rounds: 10\ntrain.lr: .001\ntrain.batch_size: '8'\ndefense: {name: STAR-FL, outlier_distance: 4}",
        '{"rounds": 10, "train": {"lr": 1e-3, "batch_size": 8, "clip_norm": null}, "defense": "star-fl"}',
        CLEAN + "engine: {}",
        CLEAN.replace("  lr", "  clip_norm: None\n  lr"),
    ],
)
def test_files_as_people_save_them_read_as_meant(tmp_path, text):
    expected = load_config(rounds=10, train={"lr": 0.001, "batch_size": 8}, defense="star-fl")
    assert from_text(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("defence=median", "defence: no such setting; did you mean defense?"),
        ("defense=mediann", "defense: no defense is called 'mediann'; did you mean median?"),
        ("defense=krumm", "defense: no defense is called 'krumm'; the choices are fedavg, median, star-fl"),
        ("defense.betta=0.5", "defense.betta: no such setting of star-fl; did you mean beta?"),
        ("defense.rule=medain", "defense.rule: no defense is called 'medain'; did you mean median?"),
        ("train.lr=fast", "train.lr: must be a number, not 'fast'"),
        ("train.lr=nan", "train.lr: must be a number, not 'nan'"),
        ("train.lr=0,05", "train.lr: must be a number, not '0,05'"),
        ("train.lr=-1", "train.lr: must be above 0, not -1.0"),
        ("train=5", "train: must hold settings (epochs, batch_size, lr, momentum, clip_norm), not '5'"),
        ("rounds=2.5", "rounds: must be a whole number, not '2.5'"),
        ("engine.actors=many", "engine.actors: must be a whole number or auto or per-client, not 'many'"),
        ("clients.per_round=21", "clients.per_round: must be from 1 to clients.count, 20, not 21"),
        ("attack.fraction=30", "attack.fraction: must be from 0 to 1, not 30.0"),
        ("attack.fraction=0.01", "attack.fraction: 0.01 of 20 clients is nobody"),
        ("attack.target=5", "attack.target: must be a class other than the source, not 5"),
        ("attack.start=31", "attack.start: badnets would first strike in round 31, after the last, 30"),
        ("attack.target=10", "attack.target: must be a class below 10, not 10"),
        ("attack.trigger.row=7", "attack.trigger.row: a trigger of 3 pixels at row 7 leaves an image of 8"),
        ("clients.count=5000", "clients.count: must be at most the 1347 training samples, not 5000"),
        ("defense.threshold=11", "defense.threshold: star-fl can never get 11 votes from 10 clients a round"),
        ("model=lenet", "model: lenet cannot be built for the 1×8×8 images of digits"),
    ],
)
def test_a_bad_setting_gets_one_line_that_names_it(override, message):
    with pytest.raises(SettingError) as raised:
        RunState.initial(prepare(load_config("demo", override)))
    assert str(raised.value).startswith(message)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("seed: 1\nrounds: 2\nseed: 3", "line 3: seed is set twice"),
        ("train: {lr: 1}\ntrain.lr: 2", "train.lr: is set twice"),
        ("train:\n\tlr: 1", "line 2"),
        ("extends: star-fl/fmnst", "did you mean star-fl/fmnist?"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        (b"seed: \xff\xfe", "not UTF-8"),
        ("seed: " + "[" * 5000, "nests deeper than 20"),
        ("defense: &loop {rule: *loop}", "nests deeper than 20"),
        (f"seed: [{ALIAS_BOMB}]\ndefense.name: *b29", "seed: must be a whole number"),
        (f"seed: [{ALIAS_BOMB}]\nextends: *b29", "no preset is called"),
        ("#" * 300_000, "larger than 256 KiB"),
        (
            "k0: &k0 {a: 1}\n" + "".join(f"k{i + 1}: &k{i + 1} {{a: *k{i}, b: *k{i}}}\n" for i in range(17)),
            "at most 1000",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises((RaysimError, SettingError), match=message):
        from_text(tmp_path, text)


def test_an_unknown_preset_or_a_malformed_override():
    with pytest.raises(RaysimError, match="did you mean star-fl/fmnist-lite"):
        load_config("starfl/fmnist-lite")
    with pytest.raises(RaysimError, match="write key=value"):
        load_config("demo", "median")
