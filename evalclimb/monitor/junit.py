"""A comparison as JUnit XML. It fails exactly where the exit code does."""

from xml.etree import ElementTree

from evalclimb.monitor.comparison import Comparison
from evalclimb.monitor.wording import comparison_lines


def junit_xml(comparison: Comparison, eval_name: str) -> str:
    """One test for the score, and one for each case that must pass.

    Any other case is no test: alone, its failure cannot be told from noise.
    """
    suite = ElementTree.Element("testsuite", name=eval_name)

    def add(name: str, problem: str | None, message: str) -> ElementTree.Element:
        test = ElementTree.SubElement(suite, "testcase", classname=eval_name, name=name)
        if problem:
            ElementTree.SubElement(test, problem, message=message)
        return test

    problem = {"regression": "failure", "inconclusive": "error"}.get(comparison.verdict)
    overall = add("no regression", problem, comparison.reason)
    ElementTree.SubElement(overall, "system-out").text = "\n".join(comparison_lines(comparison))
    for case_id, passed in comparison.must_pass.items():
        if passed is None:
            add(f"must pass: {case_id}", "error", "The case was not scored.")
        else:
            add(f"must pass: {case_id}", None if passed else "failure", "The case failed.")
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(total, str(len(list(suite.iter(tag)))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="unicode", xml_declaration=True) + "\n"
