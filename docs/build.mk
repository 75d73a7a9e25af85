# `make ops-page` rewrites the table that ends docs/reference/ops.md, from the compiler's own rows.

.PHONY: ops-page
ops-page: $(BUILD)/fxc
	$(BUILD)/fxc ops > $(BUILD)/ops.txt
	sed '/^| Family | Ops |$$/,$$d' docs/reference/ops.md > $(BUILD)/ops.md
	LC_ALL=C sort -s -b -k2,2 $(BUILD)/ops.txt | awk -f docs/ops-table.awk >> $(BUILD)/ops.md
	mv $(BUILD)/ops.md docs/reference/ops.md
