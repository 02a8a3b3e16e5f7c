"""Make the demo's emissions.npz, text and tokens.txt from the LibriVox clips in Debian's pocketsphinx-testdata.

apt-get install pocketsphinx-testdata && pip install transformers soundfile
python scripts/make_demo_speech.py
"""

import re
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import AutoModelForCTC, AutoProcessor

MODEL = "facebook/wav2vec2-base-960h"
CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
OUTPUT = Path(__file__).resolve().parent.parent / "fsa" / "cli" / "demo_data"


def main() -> None:
    processor, model = AutoProcessor.from_pretrained(MODEL), AutoModelForCTC.from_pretrained(MODEL).eval()
    emissions, lines = {}, []
    for words, clip in re.findall(r"<s> (.*) </s> \((.*)\)", (CLIPS / "transcription").read_text()):
        samples, rate = soundfile.read(CLIPS / f"{clip}.wav", dtype="float32")
        with torch.inference_mode():
            logits = model(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits[0]
        name = "austen-" + clip.rsplit("-", 1)[1]
        emissions[name] = logits.log_softmax(-1).half().numpy()
        lines.append(f"{name} {words}\n")
    np.savez_compressed(OUTPUT / "emissions.npz", **emissions)
    (OUTPUT / "text").write_text("".join(lines))
    tokens = sorted(processor.tokenizer.get_vocab().items(), key=lambda item: item[1])
    (OUTPUT / "tokens.txt").write_text("".join(f"{token.lower()} {index}\n" for token, index in tokens))


if __name__ == "__main__":
    main()
