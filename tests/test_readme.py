import re
from pathlib import Path


def test_the_example_prints_what_it_says(capsys):
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(example, names)
    assert f"  # {capsys.readouterr().out}" in example
    assert names["logits"].grad.abs().sum() > 0
