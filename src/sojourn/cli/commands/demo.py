import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.output import show, show_fit


@click.command("demo")
@options.as_json
def command(as_json: bool) -> None:
    """Run the main job on built-in simulated data.

    \b
    Example:
      sojourn demo
    """
    from sojourn.summary import Summary

    panel = sj.demo_panel()
    model = sj.MultiState(
        sj.illness_death(recovery=True), "~ age + sex + treated", exact_entry="dead"
    )
    fit = model.fit(panel)
    person = {"age": 60, "sex": "F", "treated": 1}
    chances = fit.predict("occupancy", times=[5], start="well", newdata=person).drop(columns="row")
    label = "Simulated data, made by sojourn's own simulator. Nobody in it is real."
    if as_json:
        show_fit(fit, True, data=label, occupancy=chances)
        return
    title = "Five years on, for a well, treated woman aged 60"
    prediction = Summary(title, tables={"Chance of each state, with 95% limits": chances})
    show("\n\n".join([label, panel.describe(), fit.summary(), prediction]), False)
