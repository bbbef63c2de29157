#ifndef ETD_SERVER_LOG_H
#define ETD_SERVER_LOG_H

typedef enum etd_log_level { ETD_LOG_ERROR, ETD_LOG_WARNING, ETD_LOG_INFO, ETD_LOG_DEBUG } etd_log_level;

void etd_log_set_level(etd_log_level most);
/* One line on standard error, whatever the arguments hold. */
void etd_log(etd_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
