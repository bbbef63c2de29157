subdir('graph')
subdir('read')
subdir('passes')
subdir('runtime')
