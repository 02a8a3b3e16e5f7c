import re
from pathlib import Path


def test_the_examples_do_what_they_say(capsys):
    examples = "".join(
        re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)
    )
    names = {}
    exec(examples, names)
    assert f"  # {capsys.readouterr().out}" in examples
    assert names["logits"].grad.abs().sum() > 0
    assert (names["pooled"].shape, names["padded"].shape) == ((2, 16), (2, 50, 16))
