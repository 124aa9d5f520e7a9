"""`jupyter gpushare doctor`"""

from collections.abc import Sequence

from jupyter_gpushare.doctor.examine import examine


def doctor(json: bool, verify: bool, frameworks: bool, paths: Sequence[str]) -> int:
    report = examine(paths, frameworks=frameworks, verify=verify)
    print(report.as_json() if json else report)
    return int(report.failed)
