"""Words with times, as JSON, NIST's CTM, SubRip, WebVTT and Praat's TextGrid. Spans come in the order of time."""

import html
import json
from collections.abc import Iterator, Mapping, Sequence

from fsa.core.files import split_fields
from fsa.decoding.spans import Span
from fsa.decoding.subtitles import cues

# SubRip has no escapes, and players read these as markup. Their full-width forms look the same and mean nothing.
_WITHOUT_MARKUP = {ord(mark): ord(mark) + 0xFEE0 for mark in "<>{}\\"}


def timed_text(
    form: str,
    utterance_id: str,
    words: Sequence[Span],
    tokens: Sequence[Span],
    num_frames: int,
    frame_seconds: float,
    fields: Mapping[str, object],
) -> str:
    """One utterance in any of the formats. Only JSON holds the `fields`."""
    if form == "jsonl":
        return json_line(utterance_id, words, tokens, frame_seconds, **fields) + "\n"
    if form == "ctm":
        return "".join(line + "\n" for line in ctm_lines(utterance_id, words, frame_seconds))
    if form == "textgrid":
        return textgrid_text(words, tokens, num_frames, frame_seconds)
    return (srt_text if form == "srt" else vtt_text)(words, frame_seconds)


def json_line(
    utterance_id: str, words: Sequence[Span], tokens: Sequence[Span], frame_seconds: float, **fields: object
) -> str:
    """One record of JSON Lines, with no line end."""

    def timed(kind: str, span: Span) -> dict[str, object]:
        start, end = (round(frame * frame_seconds, 6) for frame in (span.start, span.end))
        return {kind: span.text, "start": start, "end": end, "confidence": round(span.confidence, 4)}

    spans = {"words": [timed("word", span) for span in words], "tokens": [timed("token", span) for span in tokens]}
    return json.dumps({"version": 1, "id": utterance_id, **fields, **spans}, ensure_ascii=False)


def ctm_lines(utterance_id: str, words: Sequence[Span], frame_seconds: float) -> list[str]:
    """`id channel start duration word confidence` for each word, with no line ends. Spaces in a word become `_`."""
    lines = []
    for word in words:
        start, end = _milliseconds(word.start, frame_seconds), _milliseconds(word.end, frame_seconds)
        text = "_".join(split_fields(word.text)) or "_"
        lines.append(f"{utterance_id} 1 {start / 1000:.3f} {(end - start) / 1000:.3f} {text} {word.confidence:.3f}")
    return lines


def srt_text(words: Sequence[Span], frame_seconds: float) -> str:
    """A SubRip file, whose cues end at sentence ends and pauses, or when they are full."""
    blocks = []
    for number, cue in enumerate(cues(words, frame_seconds), 1):
        start, end = (_clock(_milliseconds(frame, frame_seconds)) for frame in (cue.start, cue.end))
        text = "\n".join(cue.lines).translate(_WITHOUT_MARKUP)
        blocks.append(f"{number}\n{start} --> {end}\n{text}\n\n")
    return "".join(blocks)


def vtt_text(words: Sequence[Span], frame_seconds: float) -> str:
    """A WebVTT file, with the same cues as `srt_text`."""
    blocks = ["WEBVTT\n\n"]
    for cue in cues(words, frame_seconds):
        start, end = (_clock(_milliseconds(frame, frame_seconds)).replace(",", ".") for frame in (cue.start, cue.end))
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{start} --> {end}\n{text}\n\n")
    return "".join(blocks)


def textgrid_text(words: Sequence[Span], tokens: Sequence[Span], num_frames: int, frame_seconds: float) -> str:
    """A TextGrid in Praat's long text form, with the interval tiers `words` and `tokens`."""

    def bounds(indent: int, start: int, end: int) -> list[str]:
        times = (f"{frame * frame_seconds:.9f}".rstrip("0").rstrip(".") for frame in (start, end))
        return [f"{' ' * indent}{name} = {time} " for name, time in zip(("xmin", "xmax"), times)]

    num_frames = max(num_frames, 1)  # Praat refuses a grid of no duration.
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *bounds(0, 0, num_frames)]
    lines += ["tiers? <exists> ", "size = 2 ", "item []: "]
    for tier, (name, spans) in enumerate({"words": words, "tokens": tokens}.items(), 1):
        intervals = list(_intervals(spans, num_frames))
        lines += [f"    item [{tier}]:", '        class = "IntervalTier" ', f'        name = "{name}" ']
        lines += [*bounds(8, 0, num_frames), f"        intervals: size = {len(intervals)} "]
        for number, (start, end, text) in enumerate(intervals, 1):
            quoted = text.replace('"', '""')
            lines += [f"        intervals [{number}]:", *bounds(12, start, end), f'            text = "{quoted}" ']
    return "\n".join(lines) + "\n"


def _milliseconds(frame: int, frame_seconds: float) -> int:
    return round(frame * frame_seconds * 1000)


def _clock(milliseconds: int) -> str:
    seconds = milliseconds // 1000
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},{milliseconds % 1000:03}"


def _intervals(spans: Sequence[Span], num_frames: int) -> Iterator[tuple[int, int, str]]:
    """A tier must cover the whole grid, so gaps become intervals with no text."""
    reached = 0
    for span in spans:
        if not reached <= span.start < span.end <= num_frames:
            raise ValueError(f"{span} is empty, overlaps the span before it, or lies outside {num_frames} frames")
        if span.start > reached:
            yield reached, span.start, ""
        yield span.start, span.end, span.text
        reached = span.end
    if reached < num_frames:
        yield reached, num_frames, ""
