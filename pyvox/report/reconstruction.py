"""The report of `pyvox reconstruct`."""

from typing import Any, NamedTuple

import torch

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.evaluate.metrics import absrel, psnr, true_depth
from pyvox.model.scene_model import View
from pyvox.report import Picture, Report
from pyvox.report.path import camera_path

METHODS = {"model": "Scene", "baseline": "Reproject + fill", "constant": "Constant"}


class Shown(NamedTuple):
    truth: Frames
    model: View
    baseline: View


def summary(results: dict[str, Any]) -> str:
    if not results["views"]:
        return "No frame with depth could be held out, so nothing was scored."
    model, baseline, constant = (results[method] for method in METHODS)
    views = len(results["views"])
    return (
        f"On {views} held-out view{'s' * (views != 1)}, depth AbsRel is {model['absrel']:.4f} "
        f"(reproject + fill {baseline['absrel']:.4f}, a constant {constant['absrel']:.4f}) "
        f"and PSNR is {model['psnr']:.1f} dB ({baseline['psnr']:.1f} and {constant['psnr']:.1f})."
    )


def reconstruction_report(
    results: dict[str, Any], shown: list[Shown], cameras: Cameras, flight: View
) -> Report:
    question = "How well does the scene predict the frames that it was not given?"
    report = Report(f"Reconstruction of {results['scan']}", question, summary(results))
    if shown:
        section = report.section("Held-out views")
        section.table(
            ["Method", "Depth AbsRel", "PSNR (dB)"],
            [
                [label, results[method]["absrel"], results[method]["psnr"]]
                for method, label in METHODS.items()
            ],
            "Means over the held-out views, on all their valid pixels. "
            "The constant is the other frames' median depth and mean colour.",
        )
        section.pictures(
            {view.truth.names[0]: _depth_row(view) for view in shown}, "Grey: the sensor gave no depth."
        )
        section.pictures({view.truth.names[0]: _color_row(view) for view in shown})
    section = report.section("The whole scan")
    frames = [[Picture.color(color), Picture.depth(depth)] for depth, color, _ in zip(*flight, strict=True)]
    section.animation(frames, "A fly-through of the saved scene, which has all the frames.", fps=6)
    section.plot(camera_path(cameras, {"held out": results["held_out"]}))
    height, width = results["size"]
    section.text(
        f"{results['frames']:,} frames at {height}×{width} took {results['seconds']:.1f} s "
        f"on the {results['backend']} backend, with {results['threads']} threads."
    )
    if results["skipped"]:
        rows = [[frame["name"], frame["reason"]] for frame in results["skipped"]]
        report.section("Frames left out").table(["Frame", "Reason"], rows)
    return report


def _depth_row(view: Shown) -> dict[str, Picture]:
    truth = true_depth(view.truth)
    row, errors = {"Measured depth": Picture.depth(truth[0])}, {}
    for label, (depth, _, _) in ((METHODS["model"], view.model), (METHODS["baseline"], view.baseline)):
        error = torch.where(truth > 0, (depth - truth).abs() / truth, torch.nan)
        row[label] = Picture.depth(depth[0])
        errors[f"{label}: error"] = Picture.error(error[0], f"AbsRel {absrel(depth, truth).item():.4f}", 0.25)
    return row | errors


def _color_row(view: Shown) -> dict[str, Picture]:
    row = {"Photograph": Picture.color(view.truth.color[0])}
    for label, (_, color, _) in ((METHODS["model"], view.model), (METHODS["baseline"], view.baseline)):
        row[label] = Picture.color(color[0], f"{psnr(color, view.truth.color).item():.1f} dB")
    mask = Picture.map(
        view.model.measured[0].float(), "Guessed (0) or measured (1)", limits=(0, 1), colormap="gray"
    )
    return row | {"Measured pixels": mask}
