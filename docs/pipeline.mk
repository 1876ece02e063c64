# From pairs to a proved deployment. Copy this file, and set MODEL, PAIRS and ENDPOINT.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PAIRS ?= pairs.jsonl
OUT ?= out
DLM ?= dlm
# Without an ENDPOINT, the local weights stand in for the server.
SERVED = $(if $(ENDPOINT),--endpoint $(ENDPOINT),--steer $(OUT)/vector.gguf)

$(OUT)/report.html: $(OUT)/verified $(OUT)/changes.json
	$(DLM) report $(OUT) -o $@

$(OUT)/vector.json: $(PAIRS)
	$(DLM) extract $< -m $(MODEL) -o $@

$(OUT)/sweep.json: $(OUT)/vector.json
	$(DLM) sweep $(MODEL) --vector $< $(SWEEP_FLAGS) -o $@

$(OUT)/vector.gguf: $(OUT)/sweep.json
	$(DLM) export $< -o $@

$(OUT)/served.json: $(OUT)/vector.gguf
	$(DLM) sample -m $(MODEL) $(SERVED) $(SAMPLE_FLAGS) -o $@

$(OUT)/plain.json:
	$(DLM) sample -m $(MODEL) $(SAMPLE_FLAGS) -o $@

# verify writes its verdict even when it fails. So the target is a stamp, which only a pass leaves.
$(OUT)/verified: $(OUT)/served.json $(OUT)/vector.gguf
	$(DLM) verify $< -m $(MODEL) --steer $(OUT)/vector.gguf -o $(OUT)/verdict.json
	touch $@

$(OUT)/changes.json: $(OUT)/served.json $(OUT)/plain.json
	$(DLM) align $^ -o $@
