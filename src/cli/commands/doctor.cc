#include "capture/checkup.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/json/reports.h"
#include "kernel/running_kernel.h"
#include "view/text/listing_text.h"

namespace sonde {
namespace {

Result<void> examine(Destination& destination) {
  TRY(destination.open("a check-up"));
  const std::vector<Check> checks = TRY(check_facilities());
  if (destination.is_json()) {
    write_checks_json(destination.sink(), RunningKernel::release(), checks);
  } else {
    write_checks(destination.sink(), RunningKernel::release(), checks, destination.screen());
  }
  return finish_output(destination.sink());
}

}  // namespace

int doctor_command(Arguments arguments) {
  Options options{"doctor", "[OPTIONS]",
                  "Try each tracing facility, and say what works, what does not, and the cure.",
                  "  sonde doctor\n  sudo sonde doctor --format json\n", Options::Words::anywhere};
  Destination destination;
  destination.add_options(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& words) {
    if (!words.empty())
      return fail(error("doctor takes no arguments, and got '{}'", words.front()), kUsageError);
    return status_of(examine(destination));
  });
}

}  // namespace sonde
