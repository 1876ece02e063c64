# From pairs or a sentence to a proved deployment. Copy this file, and set MODEL, ENDPOINT, and PAIRS or INSTRUCTION.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PAIRS ?= pairs.jsonl
OUT ?= out
DLM ?= dlm
# Without an ENDPOINT, the local weights stand in for the server.
SERVED = $(if $(ENDPOINT),--endpoint $(ENDPOINT),--steer $(OUT)/vector.gguf)

$(OUT)/report.html: $(OUT)/verified $(OUT)/changes.json
	$(DLM) report $(OUT) -o $@

export INSTRUCTION
$(OUT)/vector.json: $(if $(INSTRUCTION),,$(PAIRS))
	$(DLM) extract $(if $(INSTRUCTION),--instruction "$$INSTRUCTION",$<) -m $(MODEL) -o $@

$(OUT)/sweep.json: $(OUT)/vector.json
	$(DLM) sweep $(MODEL) --vector $< $(SWEEP_FLAGS) -o $@

# evaluate and verify write their files even when they fail. So each target is a stamp, which only a pass leaves.
$(OUT)/evaluated: $(OUT)/sweep.json
	$(DLM) evaluate $< -m $(MODEL) $(EVALUATE_FLAGS) -o $(OUT)/evaluation.json
	touch $@

$(OUT)/vector.gguf: $(OUT)/sweep.json $(OUT)/evaluated
	$(DLM) export $< -o $@

$(OUT)/served.json: $(OUT)/vector.gguf
	$(DLM) sample -m $(MODEL) $(SERVED) $(SAMPLE_FLAGS) -o $@

$(OUT)/plain.json:
	$(DLM) sample -m $(MODEL) $(SAMPLE_FLAGS) -o $@

$(OUT)/verified: $(OUT)/served.json $(OUT)/vector.gguf
	$(DLM) verify $< -m $(MODEL) --steer $(OUT)/vector.gguf -o $(OUT)/verdict.json
	touch $@

$(OUT)/changes.json: $(OUT)/served.json $(OUT)/plain.json
	$(DLM) align $^ -o $@
