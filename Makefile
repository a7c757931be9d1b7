build:
	@mkdir -p build; for k in fill raycast; do if [ -f csrc/$$k.cpp ] && ! grep -qs "csrc/$$k.h" build/temp*/baseline/csrc/bindings.d; then rm -f build/temp*/baseline/csrc/bindings.o; fi; done
	flock build/.lock .venv/bin/python setup.py -q build_ext --inplace
.PHONY: build
