# A GitHub Actions workflow for the Makefile beside it; save it as .github/workflows/model.yml.
# The runner needs Python, Make and a C compiler, which GitHub's have, but no GPU, LLVM or PyTorch.
name: model
on: [push, pull_request]

env:
  WHEEL: vendor/fxc-*.whl # from `make wheel`: its path in your repository, or its URL
  FXC_CACHE_DIR: .fxc-cache
  FXC_CACHE_SIZE: 200
  FXC_VERBOSE: 1

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install fxc
        run: |
          python3 -m venv "$RUNNER_TEMP/fxc"
          "$RUNNER_TEMP/fxc/bin/pip" install --no-index $WHEEL
          echo "$RUNNER_TEMP/fxc/bin" >> "$GITHUB_PATH"
      # Any earlier cache is safe to restore, since its entries are named by what they were made from.
      - uses: actions/cache@v4
        with:
          path: .fxc-cache
          key: fxc-${{ github.sha }}
          restore-keys: fxc-
      - name: Build for the CPU and the GPU
        run: make -j"$(nproc)"
      - name: Run the program
        run: ./digits
      - name: Record what the compiler did
        run: fxc explain digits.graph --json > digits.json
      - uses: actions/upload-artifact@v4
        with:
          name: digits
          path: |
            digits.so
            digits.h
            digits.json
