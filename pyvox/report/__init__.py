"""Self-contained HTML reports.

    from pyvox.report import Picture, Report, plots

    report = Report("Depth input", question="Does depth help?", answer="Yes: AbsRel falls.",
                    interval=f"Gain in AbsRel: {gain:.3f}", verdict=gain.verdict())
    section = report.section("Accuracy")
    section.text("A paragraph.")
    section.table(["Method", "AbsRel"], [["carrier", 0.27], ["constant", None]], caption="Lower is better.")
    section.gains({"depth against none": gain}, "Gain in AbsRel")      # a plot and the gate's table
    section.plot(plots.curves({"loss": (steps, losses)}, "Step", "Loss"), "A caption.")
    section.pictures({"frame 8": {"Colour": Picture.color(rgb), "Depth": Picture.depth(depth),
                                  "Error": Picture.error(relative_error)}})
    section.animation([Picture.color(frame) for frame in frames], "A fly-through.")
    report.write(out / "report.html")

Every string is shown as text, never as HTML.
"""

from pyvox.report import plots
from pyvox.report.document import Report, Section
from pyvox.report.pictures import Picture

__all__ = ["Picture", "Report", "Section", "plots"]
