install_data('etd.json', install_dir: config_dir)
