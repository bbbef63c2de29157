unit_dir = 'lib/systemd/system'
configure_file(input: 'etd.service.in', output: 'etd.service', install_dir: unit_dir,
  configuration: {'bindir': get_option('prefix') / get_option('bindir')})
install_data('etd.socket', install_dir: unit_dir)
install_data('etd.sysusers', install_dir: 'lib/sysusers.d', rename: 'etd.conf')
