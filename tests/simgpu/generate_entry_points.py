#!/usr/bin/env python3
"""Writes the simulated libraries' entry points from NVIDIA's own tables of callback ids and parameters.

Every function that CUPTI's headers name is exported, so any program loads. One that has a body in the
given sources packs its arguments into NVIDIA's parameter struct and calls it; so does its per-thread
twin. The others answer "not supported".

Usage: generate_entry_points.py INCLUDE_DIR OUTPUT_DIR SOURCE...
"""

import re
import sys
from pathlib import Path

# Their results are not error codes, so runtime/exports.cpp defines them.
WRITTEN_BY_HAND = {"cudaGetErrorString", "cudaGetErrorName", "cudaCreateChannelDesc"}
# CUDA 13 gave these names to newer signatures.
CUDA_12_VERSIONS = {
    "cudaMemcpyBatchAsync": 12080,
    "cudaMemcpy3DBatchAsync": 12080,
    "cudaMemPrefetchAsync": 8000,
    "cudaMemAdvise": 8000,
    "cudaEventElapsedTime": 3020,
    "cudaGetDeviceProperties": 3020,
    "cudaStreamGetCaptureInfo": 10010,
    "cudaGraphAddDependencies": 10000,
}
TWIN = re.compile("_pt(sz|ds)")


def callback_ids(header):
    found = re.findall(r"_TRACE_CBID_(_*cu\w+)\s*=\s*(\d+)", header.read_text())
    return {name: int(number) for name, number in found}


def parameter_lists(*headers):
    text = "".join(header.read_text() for header in headers)
    structs = re.findall(r"typedef struct (\w+)_params_st \{(.*?)\}", text, re.S)
    return {name: [field.strip() for field in fields.split(";")[:-1]] for name, fields in structs}


def runtime_exports(ids, major):
    """Maps each exported name to the versioned name of the signature that it has in this CUDA."""
    versions = {}
    for versioned in ids:
        name, version = versioned.rsplit("_v", 1)
        if not name.startswith("__") and name not in WRITTEN_BY_HAND and int(version) < (major + 1) * 1000:
            versions[name] = max(versions.get(name, 0), int(version))
    if major == 12:
        versions = {name: CUDA_12_VERSIONS.get(TWIN.sub("", name), v) for name, v in versions.items()}
    return {name: f"{name}_v{version}" for name, version in versions.items()}


def entry_point(domain, symbol, base, number, fields):
    names = [re.search(r"\w+$", field)[0] for field in fields]
    kernel = next(
        (f"kernel_name({n})" for n in names if "Launch" in symbol and n in ("f", "func")), "nullptr"
    )
    signature = f"int entry_{symbol}({', '.join(fields)})"
    site = f'{{CUPTI_CB_DOMAIN_{domain.upper()}_API, {number}, "{symbol}", {int(bool(TWIN.search(symbol)))}}}'
    packed = f"const {base}_params packed{{{', '.join(names)}}};" if fields else ""
    return (
        f'int {base}_body(const void*);\n{signature} __asm__("{symbol}");\n'
        f"{signature} {{ static constexpr ApiSite site{site}; {packed}\n"
        f"  return {domain}_call(site, {'&packed' if fields else 'nullptr'}, {kernel}, {base}_body); }}\n"
    )


def entry_points(domain, exports, ids, parameters, bodies):
    for symbol, versioned in exports.items():
        base = exports.get(TWIN.sub("", symbol))
        if base in bodies:
            yield entry_point(domain, symbol, base, ids[versioned], parameters.get(base, []))
        else:
            yield (
                f'int entry_{symbol}() __asm__("{symbol}");\n'
                f'int entry_{symbol}() {{ return not_simulated("{symbol}"); }}\n'
            )


def twins(ids, bodies):
    for twin in ids:
        base = TWIN.sub("", twin)
        if base != twin and base in bodies and base != "cuGetProcAddress_v2":
            yield (
                f'decltype({base}) twin_of_{base} __asm__("{twin}");\n'
                f"template <> inline constexpr auto kTwin<{base}> = twin_of_{base};\n"
            )


def driver_versions(include, ids):
    """For cuGetProcAddress: a function's base name, a CUDA version, and its symbol from then on."""
    text = "".join((include / f"{name}Typedefs.h").read_text() for name in ("cuda", "cudaProfiler"))
    versions = {}
    for name, version in re.findall(r"\*PFN_(cu\w+)_v(\d+)\)", text):
        versions.setdefault(name, set()).add(int(version))
    for name, numbers in versions.items():
        symbols = [symbol for symbol in (name, *(f"{name}_v{n}" for n in range(2, 9))) if symbol in ids]
        for version, symbol in zip(sorted(numbers, reverse=True), reversed(symbols), strict=False):
            yield f'{{"{name}", {version}, "{symbol}"}},\n'


def cases(names):
    unique = {number: name for name, number in reversed(list(names))}
    return (f'case {number}: return "{name}";\n' for number, name in unique.items())


def error_cases(header, pattern):
    return cases(re.findall(rf"^\s*({pattern})\s*=\s*(\d+)\b", header.read_text(errors="replace"), re.M))


def main():
    include, output = Path(sys.argv[1]), Path(sys.argv[2])
    sources = "".join(Path(source).read_text() for source in sys.argv[3:])
    bodies = set(re.findall(r"^SIMGPU_(?:BODY|NULLARY|IGNORED)\((\w+)\)", sources, re.M))
    runtime = callback_ids(include / "cupti_runtime_cbid.h")
    driver = callback_ids(include / "cupti_driver_cbid.h")
    headers = (
        "generated_cuda_meta.h",
        "generated_cuda_runtime_api_meta.h",
        "generated_cudart_removed_meta.h",
    )
    parameters = parameter_lists(*(include / header for header in headers))
    removed = parameter_lists(include / headers[-1])
    files = {
        "removed_parameters": (
            f"struct {name}_params {{ {'; '.join(removed[name])}; }};\n"
            for name in sorted(bodies & set(removed))
        ),
        "driver_entry_points": entry_points("driver", {n: n for n in driver}, driver, parameters, bodies),
        "driver_twins": twins(driver, bodies),
        "driver_versions": driver_versions(include, driver),
        "driver_names": cases(driver.items()),
        "runtime_names": cases(runtime.items()),
        "driver_errors": error_cases(include / "cuda.h", r"CUDA_(?:SUCCESS|ERROR_\w+)"),
        "runtime_errors": error_cases(include / "driver_types.h", r"cuda(?:Success|Error\w+)"),
        "cupti_errors": error_cases(include / "cupti_result.h", r"CUPTI_(?:SUCCESS|ERROR_\w+)"),
    }
    for major in (12, 13):
        exports = runtime_exports(runtime, major)
        files[f"runtime_{major}_entry_points"] = entry_points("runtime", exports, runtime, parameters, bodies)
    for name, lines in files.items():
        (output / f"{name}.inc").write_text("".join(lines))


if __name__ == "__main__":
    main()
