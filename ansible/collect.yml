# Gathers a snapshot of every host into one folder on this machine, for `cudafix fleet`. Changes nothing on the hosts.
#
#   ansible-playbook -i inventory ansible/collect.yml && cudafix fleet snapshots
#
# docs/snapshots.md lists the variables.
- name: Collect cudafix snapshots
  hosts: all
  gather_facts: false
  check_mode: false
  become: "{{ cudafix_become | default(false) }}"
  vars:
    folder: "{{ (lookup('env', 'PWD'), cudafix_snapshots | default('snapshots') | expanduser) | path_join }}"
    saved_as: "{{ folder }}/{{ inventory_hostname }}.json.gz"
  tasks:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ folder }}"
        state: directory
      delegate_to: localhost
      become: false
      changed_when: false

    # A host that does not answer is then named by `cudafix fleet`, and an old snapshot cannot pass for today's.
    - name: Empty the host's file
      ansible.builtin.copy:
        dest: "{{ saved_as }}"
        content: ""
      delegate_to: localhost
      become: false
      changed_when: false

    - name: Make a private folder on the host
      ansible.builtin.tempfile:
        state: directory
        prefix: cudafix-
      register: scratch
      changed_when: false

    - name: Take and fetch the snapshot
      block:
        - name: Take the snapshot
          ansible.builtin.command:
            argv: >-
              {{ [cudafix_command | default('cudafix'), 'snapshot', '-o', scratch.path ~ '/snapshot.json.gz']
                 + cudafix_flags | default([]) + cudafix_snapshot_flags | default([]) }}
            expand_argument_vars: false
          changed_when: false

        - name: Fetch it
          ansible.builtin.fetch:
            src: "{{ scratch.path }}/snapshot.json.gz"
            dest: "{{ saved_as }}"
            flat: true
          changed_when: false
      always:
        - name: Remove the host's copy
          ansible.builtin.file:
            path: "{{ scratch.path }}"
            state: absent
          changed_when: false
