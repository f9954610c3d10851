import pytest

from pixward_lab.stages.layering import apply_flags, apply_layer, compose_config, flatten_config

BASE = {"a": {"class_path": "module.A", "init_args": {"x": 1, "y": 2}}, "items": [{"class_path": "module.A"}]}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"a.x": 5}, {"class_path": "module.A", "init_args": {"x": 5, "y": 2}}),
        ({"a": "A"}, BASE["a"]),
        ({"a": "B"}, {"class_path": "B"}),
        ({"a": {"z": 3, "class_path": "B"}}, {"class_path": "B", "init_args": {"z": 3}}),
        ({"a": None}, None),
    ],
)
def test_layer_overrides_spec(layer, expected):
    assert apply_layer(BASE, layer)["a"] == expected


def test_flags_append_to_list_and_set_arguments_of_last_item():
    config, printing_flags = apply_flags(BASE, ["--items+=B", "--print_config", "--items.sizes", "[1, 2]"])
    assert config["items"] == [*BASE["items"], {"class_path": "B", "init_args": {"sizes": [1, 2]}}]
    assert printing_flags == ["--print_config"]


def test_fraction_is_converted_only_for_numeric_settings():
    assert apply_layer({}, {"epsilon": "8/255", "root": "2024/12"}) == {"epsilon": 8 / 255, "root": "2024/12"}


def test_version_1_setting_name_overrides_shipped_config():
    config, _ = apply_flags(compose_config(["detector/mnist"], "fit", "cpu"), ["--data.held_out=7"])
    settings = dict(flatten_config(config))
    assert (settings["data.max_held_out_count"], "data.held_out" in settings) == ("7", False)
