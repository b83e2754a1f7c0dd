// Compiles a script for the engine that is to run the handlers of its programs' events: hooks where they can
// serve, and otherwise uprobes. Other events are the kernel's in either case.
//
// Points resolve differently for the two, and only the compiled script and its plans show whether hooks will
// do. So a script with a target is first compiled for hooks, and once more for the kernel if that falls
// short.
#pragma once

#include "capture/calls/call_recorder.h"
#include "engine/script/hook_probes.h"
#include "script/compile/compiler.h"

namespace sonde {

struct ScriptInput {
  std::function<Result<std::unique_ptr<script::Script>>()> read;  // Yields a fresh copy of the parsed script.
  script::Settings settings;
  EngineChoice engine = EngineChoice::automatic;
  size_t ring_bytes = 0;
};

// Each member refers to those before it.
struct CompiledScript {
  std::unique_ptr<script::Script> text;
  std::unique_ptr<script::Environment> env;
  std::unique_ptr<script::Program> program;
  std::unique_ptr<script::HookProbes> hooks;  // Null unless handlers run in hooks.
  std::string why_no_hooks;                   // Set if the kernel runs the handlers of a program's probes.

  // What -p2 prints.
  std::string describe() const;
};

// `parsed` has only its text and environment. `launch` is prepared for hooks, if they are chosen.
Result<void> compile_for_best_engine(CompiledScript& parsed, const ScriptInput& input, Launch& launch);

}  // namespace sonde
