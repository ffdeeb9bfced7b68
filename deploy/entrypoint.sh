# numba reads compiled kernels only from a folder that it could also write to.
set -e
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/fraudband/kernels/. "$NUMBA_CACHE_DIR"
exec "$@"
