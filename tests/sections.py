from grail.report.page import environment


def section(template, results):
    """Renders the `section` macro of a template by itself."""
    return str(environment().get_template(template).module.section(results))
