#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/text.h"

static etd_log_level shown = ETD_LOG_INFO;

void etd_log_set_level(etd_log_level most) {
    shown = most;
}

void etd_log(etd_log_level level, const char *format, ...) {
    static const char *const for_people[] = {"etd: error: ", "etd: warning: ", "etd: ", "etd: "};
    static const char *const for_journal[] = {"<3>", "<4>", "<6>", "<7>"};
    if (level > shown)
        return;
    char line[3072];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    etd_text_clean(line);
    for (char *end = line; (end = strchr(end, '\n'));)
        *end = ' ';
    (void)fprintf(stderr, "%s%s\n", (getenv("JOURNAL_STREAM") ? for_journal : for_people)[level], line);
}
