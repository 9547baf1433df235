"""Lays out what a wheel installs: the product, the libraries that it needs, and their licences.

pip puts scripts in PREFIX/bin and data under PREFIX, which gives the tree that `meson install` makes.
auditwheel would put a Python script in place of the executable, and so add Python's start-up to every run.

Usage: stage.py FOLDER EXECUTABLE MAN_PAGE COMPLETION LIBRARY...
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# The conda environment that scripts/wheel builds in, if any.
PREFIX = os.environ.get("WHEEL_LIBRARY_PREFIX")
# glibc and GCC's runtime come from the machine.
FROM_THE_MACHINE = re.compile(r"ld-linux|lib(c|dl|m|pthread|rt|gcc_s|stdc\+\+)\.so")
HEADER_LIBRARIES = ("/usr/include/protozero/pbf_writer.hpp", f"{PREFIX or '/usr'}/include/rapidjson/reader.h")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def copy(source: Path, destination: Path) -> Path:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)
    return destination


def libraries_of(binary: Path) -> dict[str, Path]:
    found = re.findall(r"(?m)^\s*(\S+) => (/.*) \(0x", output_of("ldd", binary))
    return {name: Path(path) for name, path in found if not FROM_THE_MACHINE.match(name)}


def private_name(soname: str) -> str:
    """A name that can neither displace a program's own copy of the library nor be displaced by it."""
    return "libkerntap-" + soname.removeprefix("lib")


def relink(binary: Path, run_path: str) -> None:
    names = [
        name
        for name in output_of("patchelf", "--print-needed", binary).split()
        if not FROM_THE_MACHINE.match(name)
    ]
    for name in names:
        output_of("patchelf", "--replace-needed", name, private_name(name), binary)
    output_of("patchelf", *(["--set-rpath", run_path] if names else ["--remove-rpath"]), binary)


def conda_licences_of(prefix: Path, file: Path) -> dict[str, Path]:
    packages = (json.loads(record.read_text()) for record in prefix.glob("conda-meta/*.json"))
    return {
        f"{package['name']}-{licence.name}": licence
        for package in packages
        if str(file.relative_to(prefix)) in package["files"]
        for licence in Path(package["extracted_package_dir"], "info", "licenses").rglob("*")
        if licence.is_file()
    }


def licences_of(file: Path) -> dict[str, Path]:
    """The licences of the conda, Debian or RPM package that `file` came from, by the names to give them."""
    real = file.resolve()
    if PREFIX and real.is_relative_to(PREFIX):
        return conda_licences_of(Path(PREFIX), real)
    if shutil.which("dpkg"):
        # dpkg may know a file in /usr/lib by its older place in /lib.
        package = output_of("dpkg", "--search", "*" + str(real).removeprefix("/usr")).partition(":")[0]
        notice = Path("/usr/share/doc", package, "copyright")
        texts = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text(errors="replace"))
        return {package: notice} | {Path(text).name: Path(text) for text in texts if Path(text).exists()}
    paths = map(Path, output_of("rpm", "--query", "--file", "--licensefiles", real).splitlines())
    return {f"{path.parent.name}-{path.name}": path for path in paths}


def add_licences(file: Path, folder: Path) -> None:
    try:
        if not (licences := licences_of(file)):
            raise FileNotFoundError(file)
        for name, licence in licences.items():
            copy(licence, folder / name)
    except (OSError, subprocess.CalledProcessError):
        print(f"No licence was found for {file}: add it before passing this wheel on.", file=sys.stderr)


def main(folder: Path, executable: Path, man_page: Path, completion: Path, *own_libraries: Path) -> None:
    private, share = folder / "lib" / "kerntap", folder / "share"
    for old in (private, share):
        shutil.rmtree(old, ignore_errors=True)
    copy(man_page, share / "man" / "man1" / "kerntap.1")
    copy(completion, share / "bash-completion" / "completions" / "kerntap.bash")

    bundled = {
        name: path for binary in (executable, *own_libraries) for name, path in libraries_of(binary).items()
    }
    # The second is where the libraries lie inside the wheel, which is where auditwheel looks.
    relink(copy(executable, folder / "kerntap"), "$ORIGIN/../lib/kerntap:$ORIGIN/../data/lib/kerntap")
    for library in own_libraries:
        relink(copy(library, private / library.name), "$ORIGIN")
    for name, path in bundled.items():
        library = copy(path, private / private_name(name))
        output_of("patchelf", "--set-soname", library.name, library)
        relink(library, "$ORIGIN")

    libunwind = Path(output_of("pkg-config", "--variable=libdir", "libunwind").strip(), "libunwind.so")
    for file in (*bundled.values(), libunwind, *map(Path, HEADER_LIBRARIES)):
        add_licences(file, share / "doc" / "kerntap" / "licenses")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
