import jinja2

from grail.report.page import number


def section(template, results):
    """Renders the `section` macro of a template by itself."""
    loader = jinja2.PackageLoader("grail.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    return str(environment.get_template(template).module.section(results))
