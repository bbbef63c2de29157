# A plugin is built as NAME/etd-NAME.so, where a daemon in the build tree finds it.
plugin_api = declare_dependency(include_directories: include_directories('.'), dependencies: common)
plugin_options = {'name_prefix': '', 'install': true, 'install_dir': plugin_dir}
plugins = []
install_headers('include/etd_exact.h', 'include/etd_fused.h', 'include/etd_plugin.h', 'include/etd_quantized.h')

subdir('cpu')
subdir('ethosu')
subdir('tosa')
subdir('enn')
subdir('vulkan')
subdir('xnnpack')
