// A plan: all that the agent needs to hook one object, wherever the object is loaded.
//
// The agent maps the whole file within reach of a 32-bit jump from the object, applies the fixups,
// makes it executable and copies each patch over the object's code.
#pragma once

#include <cstdint>

namespace sonde::agent {

// The agent's routines that stubs jump to. port/agent.h says how a stub passes the operand.
enum class Routine : uint32_t {
  enter,        // Operand: a function. Counts the call and follows it to its return.
  note,         // Operand: a function. Counts the call and leaves its return address alone.
  first_count,  // Operand: a function. Makes this thread's counter for it, and counts.
  script,       // Operand: a function. Runs a script's handlers, none of which is for the return.
  service,      // Operand: a Service.
  // Go's stubs have these two instead. They run on a stack of the agent's; see agent/calls/goroutines.h.
  go_count,
  go_service,
  kinds
};

constexpr uint32_t kCountersOffset = 8192;  // From the thread pointer to one counter pointer a function.

// Library functions and single instructions that the agent watches for its own ends.
enum class Service : uint32_t {
  none,
  objects_changed,  // The loader's debugger breakpoint.
  find_object,      // Unwinders ask it for the table that covers an address.
  true_caller,      // Looks at its return address to learn who called it, as dlopen does.
  execve,
  execveat,
  fexecve,
  raw_syscall,
  prctl,
  ptrace,
  fork,
  clone,
  process_exit,
  thread_exit,
  catch_exception,
  long_jump,
  swap_context,
  set_context,
  signal_stack,
  unshare,
  setns,
  // The next eight are only for an injected agent.
  unwinding,          // It throws an exception, or goes on with one.
  forced_unwinding,   // It unwinds a thread that is ending.
  find_unwind_entry,  // libgcc's look-up of an address, which precedes any read of the stack.
  visit_objects,      // dl_iterate_phdr, which some unwinders use to the same end.
  backtrace,          // An unwinder that only reads, and then returns.
  backtrace_ends,     // One of that function's return instructions.
  new_thread,
  plain_long_jump,  // A longjmp whose buffer is not mangled, as musl's is not.
  // The rest are single instructions. Their stubs step over the red zone before they enter the agent.
  before_system_call,         // The call is prctl or seccomp.
  before_static_system_call,  // In a static program, it is one that a C library's function is watched for.
  go_resumes,                 // A preempted goroutine is to go on. The argument points at the address.
  before_32_bit_system_call,  // It is made with "int 0x80", which 64-bit code may use too.
  for_handlers,               // The call may change what handlers can read, or which process they are in.
  after_stack_switch,         // The stack pointer was saved and then loaded. left_stack() has the old one.
  after_stack_load,           // The stack pointer was loaded without being saved, as in a longjmp.
};

enum class FixupKind : uint32_t {
  to_object,       // int32: a distance from the plan to the object, written as if both were at zero.
  object_address,  // uint64: an address in the object.
  function,        // uint32: a function's number within the object.
  counter,         // uint32: the offset of such a function's counter pointer.
  routine,         // int32: a Routine, to be replaced by the distance to it.
  thread_pointer,  // int32: the place of the thread pointer, relative to fs.
  has_counted,     // int32: the place of sonde_has_counted, relative to fs.
  left_stack,      // int32: the place of sonde_left_stack, relative to fs.
};

struct Fixup {
  uint32_t offset;
  FixupKind kind;
};

// Replaces `size` bytes of the object; the last four of `code` are a distance to `stub`, unless that is zero.
struct Patch {
  uint64_t address;
  uint32_t stub;
  uint8_t size;
  uint8_t code[7];
  uint8_t original[7];  // What must be there beforehand.
};

// An instruction that a patch overwrites, and the place of its copy in the plan.
struct MovedInstruction {
  uint64_t address;
  uint32_t copy;
  uint32_t begins_window;  // A thread that is about to run it can take the patch's jump instead.
};

struct AddressRange {
  uint64_t start;
  uint64_t end;
};

struct PlanTable {
  uint32_t offset;
  uint32_t count;
};

constexpr uint32_t kSavedValues = 4;
constexpr uint32_t kLargestFrame = 256;  // In words. A handler's frame is on the program's stack.
constexpr uint32_t kEventBufferWords = 4096;
constexpr uint32_t kStackWords = 1040;  // The extra room in an event buffer for a call stack.

// A handler's machine code (ir/core/native.h).
struct HandlerCode {
  int32_t entry;  // Its distance from the Handler that it belongs to. Zero if there is no such code.
  uint32_t frame_words;
};

// One of a script's handlers, at one of its sites.
struct ScriptStep {
  HandlerCode code;
  uint32_t site;
  bool is_one_step;  // As for ir::Transaction::run().
  bool uses_result;
  // The handler's first variable has a bit for each of the next that is to be kept for the call's return.
  bool keeps_values;
};

// What a hook runs besides counting. A script's steps follow it: those of the entry, then those of the
// return.
struct alignas(8) Handler {
  uint64_t address;    // Of the hooked instruction.
  uint64_t load_bias;  // Of its object.
  HandlerCode filter;  // As ir::CallPredicates::as_handler() writes it. Without one, every call passes.
  // Builds a trace's records. Where stacks are counted, it computes the call's weight instead.
  HandlerCode recorder;
  uint32_t schema;
  uint32_t entering_steps;
  uint32_t leaving_steps;
  bool is_recorded;
  bool has_shortcut;        // The stub runs the filter's shortcut before it looks for a counter.
  bool is_within_function;  // The hook is not at an entry, so its stub has stepped over the red zone.
  bool needs_return;
  bool counts_apart;  // Each predicate's matches get a counter of their own.
  bool only_beneath;  // A call is recorded only if its caller was.
};

struct FunctionHandler {
  uint32_t function;  // Within the object.
  uint32_t offset;
};

// The header is followed by a jump through each of its `routines`.
constexpr uint32_t kFarJumpSize = 6;

struct PlanHeader {
  uint64_t routines[static_cast<uint32_t>(Routine::kinds)];  // Filled in by the agent.
  AddressRange image;                                        // All of the object's segments.
  uint64_t dynamic;  // Its dynamic section, by which the agent checks that the file is the one loaded.
  // If the object is Go's: the code in which a preempted goroutine has passed Service::go_resumes.
  AddressRange go_resumption;
  uint32_t function_count;
  uint32_t locks_memory;  // The object imports mlockall().
  // The object may unmap memory without passing Service::for_handlers.
  uint32_t hides_memory_calls;
  uint32_t may_hold_unwinder;
  uint32_t unwind_index;  // An .eh_frame_hdr for the stubs.
  // Fixups and patches come after this page boundary. A preloaded agent drops them once they are used.
  uint32_t resident_size;
  PlanTable native_code;  // Sorted AddressRanges. Only calls from here may have their return redirected.
  PlanTable segments;     // AddressRanges that patches fall in.
  PlanTable fixups;
  PlanTable patches;       // In order of address.
  PlanTable moved;         // MovedInstructions in order of address, if the agent is injected.
  PlanTable handlers;      // FunctionHandlers.
  PlanTable semaphores;    // The 64-bit addresses of the hooked markers' semaphores.
  PlanTable unwind_rules;  // unwind::Rows, if stacks are taken.
  uint32_t binary;         // The object's number in the records of stacks.
  // These are only for sonde's sampler. See engine/patch/plan/code_map.h.
  PlanTable function_ranges;
  PlanTable stub_positions;
};

}  // namespace sonde::agent
