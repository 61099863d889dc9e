"""What is masked in each repository given, whether that is undone exactly, and how fast it is.

python -m benchmarks.masks REPOSITORY...
"""

import io
import subprocess
import sys
import tarfile
import time
from collections import Counter

from sayso.privacy import Masks


def files_of(repository: str) -> dict[str, bytes]:
    archive = subprocess.check_output(["git", "-C", repository, "archive", "HEAD"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            each.name: file.read()
            for each in tar
            if each.isfile() and (file := tar.extractfile(each))
        }


def report(name: str, files: dict[str, bytes]) -> None:
    masks, began = Masks(), time.process_time()
    masked = {path: masks.mask(data, path) for path, data in files.items()}
    seconds, size = time.process_time() - began, sum(map(len, files.values()))
    changed = sum(masked[path] != data for path, data in files.items())
    spoilt = sum(masks.unmask(masked[path]) != data for path, data in files.items())
    print(
        f"{name}: {len(files)} files, {size / 1e6:.1f} MB, {seconds:.2f} s. {changed} masked, "
        f"{spoilt} not restored, {len(masks.certain)} values that the relay would stop."
    )
    for path, count in Counter(masks.values.values()).most_common(10):
        print(f"  {count} values in {path}")


def main() -> None:
    Masks().mask(b"so that the rules are loaded: 0123456789abcdef")
    for repository in sys.argv[1:]:
        report(repository, files_of(repository))
    line = b"def f%d(x):\n    return x + 1  # a remark on it\n"
    report("small files", {str(n): (line % n * 6)[:260] for n in range(50_000)})


if __name__ == "__main__":
    main()
