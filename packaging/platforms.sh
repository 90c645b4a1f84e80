# Shared by `wheels` and `test-platforms`: the platforms that were asked for, and a Python for each.
version=${PYTHON_VERSION:-3.12}
work=$PWD/build/platforms/$version
tools=$work/linux-64/bin
[ $# -gt 0 ] || set -- linux-64 linux-aarch64 win-64
platforms=("$@")

python_for() {
    [ -d "$work/$1" ] ||
        micromamba create -q -y -p "$work/$1" --platform "$1" -c conda-forge --override-channels "python=$version" "${@:2}"
}

python_for linux-64 pip
"$tools/pip" install -q ziglang auditwheel uv "setuptools>=77" "Cython>=3.1"
